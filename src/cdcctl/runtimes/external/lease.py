"""Which folder runs a pipeline on shared clusters. A topic's order decides, so no clock has to be right.

Its records also carry the keeper's state, so that a folder that takes over goes on from the newest, however old the
backup that it came from.
"""

import hmac
import logging
import os
import secrets
import signal
import socket
import threading
import time
import zlib
from collections.abc import Collection
from contextlib import suppress

from pydantic import BaseModel
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl.clients.kafka import Kafka, Record
from cdcctl.errors import CdcctlError, Fenced, Unhealthy, Unreachable
from cdcctl.folder.config import Config, SharedState
from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.runtimes.supervisor import Supervisor
from cdcctl.settings import validated
from cdcctl.value import Value

log = logging.getLogger(__name__)
_CONFIRM_SECONDS = 2
_TOPIC_CONFIG = {"segment.ms": "14400000"}
_CHOICES = {"overrides", "paused", "jobs", "connectors"}
# An old backup must not bare a column that has been hidden since.
_SELECTION = ("tables", "exclude", "exclude_columns", "hash_columns", "table_rules")
_SIGNATURE_BYTES = 32


class Term(Value):
    number: int
    holder: str
    place: str
    state: SharedState | None = None


class Claim(BaseModel):
    """This folder's side. A backup leaves it out, and a copy of the folder has another inode."""

    holder: str = ""
    # Still this folder's, in case the claim that was to replace it never reached Kafka.
    earlier: str = ""
    inode: int = 0
    # False from the claim until the former holder's state is in the folder.
    caught_up: bool = False


class PrefixTaken(Unhealthy):
    def __init__(self, prefix: str, evidence: str) -> None:
        super().__init__(
            f"The prefix {prefix} is in use on these clusters: {evidence}.",
            "Give this pipeline its own CDCCTL_TOPIC_PREFIX. To move that one here, use `cdcctl backup` and `restore`.",
        )


class Lease:
    def __init__(self, home: Home, kafka: Kafka, supervisor: Supervisor) -> None:
        self._home = home
        self._kafka = kafka
        self._supervisor = supervisor
        self._topic = home.topics.lease
        self._claim = Document(home.run / "lease.json", Claim)
        self._lock = threading.RLock()
        self._read_to = ("", 0)
        self._term: Term | None = None
        self._foreign = False

    def term(self) -> Term | None:
        """The one in force: the first claim of the highest number, with the last state that a holder wrote."""
        with self._lock:
            kafka, name = self._kafka, self._topic
            topic = kafka.topics([name]).get(name)
            if topic is None or topic.id != self._read_to[0]:
                self._read_to, self._term, self._foreign = (topic.id if topic else "", 0), None, False
            if topic and (end := kafka.ends([name])[name]) > self._read_to[1]:
                for message in kafka.read(name, self._read_to[1]):
                    self._take(self._opened(message.value() or b""))
                    end = max(end, (message.offset() or 0) + 1)
                self._read_to = topic.id, end
            if self._foreign:
                raise PrefixTaken(self._home.settings.topic_prefix, f"another pipeline holds {name}")
            return self._term

    def _take(self, record: Term | None) -> None:
        held = self._term
        if record is None:
            self._foreign |= held is None
        elif held is None or record.number > held.number or record.holder == held.holder:
            self._term = record.but(state=record.state or (held.state if held else None))

    def _signature(self, body: bytes) -> bytes:
        return hmac.digest(self._home.secrets.read().signing.encode(), b"lease" + body, "sha256")

    def _opened(self, record: bytes) -> Term | None:
        signature, body = record[:_SIGNATURE_BYTES], record[_SIGNATURE_BYTES:]
        signed = hmac.compare_digest(signature, self._signature(body))
        return Term.model_validate_json(zlib.decompress(body)) if signed else None

    def _append(self, term: Term) -> int:
        body = zlib.compress(term.model_dump_json().encode())
        return self._kafka.send(self._topic, [Record(None, self._signature(body) + body)])[0]

    def was_claimed_here(self) -> bool:
        claim = self._claim.read()
        return bool(claim.holder) and claim.inode == self._home.run.stat().st_ino

    def _is_ours(self, term: Term) -> bool:
        claim = self._claim.read()
        return self.was_claimed_here() and term.holder in (claim.holder, claim.earlier)

    def require_no_other_holder(self) -> Term | None:
        if (term := self.term()) and not self._is_ours(term):
            raise Fenced(term.place)
        return term

    def confirm(self) -> Term:
        if (term := self.require_no_other_holder()) is None:
            raise Unhealthy(f"The topic {self._topic}, which says who runs this pipeline, is gone.", "Run `cdcctl up`.")
        return term

    def renew(self) -> None:
        """Call it before acting. It raises unless this folder still holds the pipeline, and Kafka has its state."""
        with self._lock:
            term, state = self.confirm(), self._state()
            if not self._claim.read().caught_up:
                raise Unhealthy("This folder has not finished taking the pipeline over.", "Run `cdcctl up`.")
            if state != term.state:
                offset = self._append(term.but(state=state))
                self.confirm()
                self._kafka.trim({self._topic: offset})

    def _state(self) -> SharedState:
        home = self._home
        config = home.config.read()
        return SharedState(
            pipeline_state=home.pipeline_state.read(),
            jobs=home.job_states.read(),
            choices=config.model_dump(mode="json", include=_CHOICES),
            selection=validated(config.settings).model_dump(mode="json", include=set(_SELECTION)),
        )

    # A topic that was just made takes a moment to have its leader.
    @retry(retry=retry_if_exception_type(Unreachable), wait=wait_fixed(0.5), stop=stop_after_delay(20), reraise=True)
    def acquire(self, *, take_over: bool, given: Collection[str]) -> None:
        """`given` names the settings that this command was given, which win over the former holder's."""
        home = self._home
        self._kafka.ensure_topics({self._topic: _TOPIC_CONFIG})
        former = self.term() if take_over else self.require_no_other_holder()
        earlier = former.holder if former and self._is_ours(former) else ""
        # Each start is a new term, which fences off even an image of this very disk.
        if not (earlier and self._home.is_running()):
            self._supervisor.close()
            holder, place = secrets.token_hex(8), f"{socket.gethostname()}:{home.path}"
            caught_up = bool(earlier) and self._claim.read().caught_up
            self._claim.save(Claim(holder=holder, earlier=earlier, inode=home.run.stat().st_ino, caught_up=caught_up))
            self._append(Term(number=former.number + 1 if former else 1, holder=holder, place=place))
        state = self.confirm().state
        if not self._claim.read().caught_up:
            if state:
                self._adopt(state, given)
            self._claim.save(self._claim.load().model_copy(update={"caught_up": True}))
        home.fenced.unlink(missing_ok=True)

    def stop_when_fenced(self) -> None:
        """Runs until then."""
        while True:
            try:
                self.confirm()
            except Fenced as fenced:
                log.error("%s", fenced.message)
                with suppress(OSError):
                    self._home.fenced.write_text(fenced.place)
                # It would only start the daemons again.
                self._supervisor.signal("supervisor", "TERM")
                os.kill(os.getpid(), signal.SIGTERM)
                return
            except CdcctlError:
                pass  # The keeper's rounds fail and tell of it.
            time.sleep(_CONFIRM_SECONDS)

    def _adopt(self, state: SharedState, given: Collection[str]) -> None:
        home = self._home
        pipeline_state, done_here = (
            state.pipeline_state.model_copy(deep=True),
            [table_state.purge for table_state in home.pipeline_state.read().tables],
        )
        for table_state in pipeline_state.tables:
            # This folder's warehouse is from before the purge.
            if table_state.purge and table_state.purge not in done_here:
                table_state.restart_purge(table_state.purge)
        home.pipeline_state.save(pipeline_state)
        home.job_states.save(state.jobs)
        chosen = Config.model_validate(state.choices)
        with home.editing() as config:
            for name in _CHOICES:
                setattr(config, name, getattr(chosen, name))
            config.settings |= {name: value for name, value in state.selection.items() if name not in given}
