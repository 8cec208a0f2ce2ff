jobmanager.rpc.address: {{ site.host("flink-jobmanager") }}
jobmanager.rpc.port: {{ ports.flink_rpc }}
jobmanager.bind-host: {{ site.bind }}
taskmanager.host: {{ site.host("flink-taskmanager") }}
# Under a name of its own each time, it would leave the state of a killed run on disk for good.
taskmanager.resource-id: cdcctl
taskmanager.bind-host: {{ site.bind }}
rest.address: {{ site.host("flink-jobmanager") }}
rest.bind-address: {{ site.bind }}
rest.port: {{ ports.flink }}
sql-gateway.endpoint.rest.address: {{ site.host("flink-gateway") }}
sql-gateway.endpoint.rest.bind-address: {{ site.bind }}
sql-gateway.endpoint.rest.port: {{ ports.flink_gateway }}
# A page in a browser could otherwise run a jar.
web.submit.enable: false
web.refresh-interval: 2000
# By default, its API gives counts that are up to ten seconds older than its last answer.
metrics.fetcher.update-interval: 1s
# The JobManager does not stop until the answer to each request for a checkpoint is fetched, or this old.
rest.async.store-duration: 5s

# Flink's scripts would work these out; it is started without them.
jobmanager.memory.heap.size: 384m
jobmanager.memory.off-heap.size: 128m
jobmanager.memory.jvm-metaspace.size: 256m
jobmanager.memory.jvm-overhead.min: 192m
jobmanager.memory.jvm-overhead.max: 192m
taskmanager.cpu.cores: 2
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.task.heap.size: 640m
taskmanager.memory.task.off-heap.size: 0m
taskmanager.memory.network.min: 64m
taskmanager.memory.network.max: 64m
taskmanager.memory.managed.size: 512m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
taskmanager.numberOfTaskSlots: {{ job_slots }}
state.backend.rocksdb.memory.fixed-per-tm: 256m
state.backend.rocksdb.memory.managed: false
io.tmp.dirs: {{ scratch | tojson }}

heartbeat.interval: 3s
heartbeat.timeout: 20s
cluster.registration.max-timeout: 2s
cluster.registration.error-delay: 1s
execution.checkpointing.dir: {{ checkpoints | tojson }}
