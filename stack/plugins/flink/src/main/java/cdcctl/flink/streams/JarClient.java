package cdcctl.flink.streams;

import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import org.apache.flink.client.program.PackagedProgram;
import org.apache.flink.client.program.PackagedProgramUtils;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.graph.StreamGraph;

/**
 * `check|submit JAR CLASS ARGUMENT...`: runs a jar's main class up to where it executes its job. It writes Flink's plan,
 * or the submitted job's id, to the file `answer`. Flink's own client would let the program name the job.
 */
public final class JarClient {
    private static final int OWN_ARGUMENTS = 3;

    private JarClient() {}

    public static void main(String[] arguments) {
        try {
            Files.writeString(Path.of("answer"), run(arguments));
        } catch (Exception | LinkageError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        // The program may have left threads.
        System.exit(0);
    }

    private static String run(String[] arguments) throws Exception {
        Configuration configuration = GlobalConfiguration.loadConfiguration();
        PackagedProgram program = PackagedProgram.newBuilder()
                .setJarFile(new File(arguments[1]))
                .setEntryPointClassName(arguments[2].isEmpty() ? null : arguments[2])
                .setArguments(Arrays.copyOfRange(arguments, OWN_ARGUMENTS, arguments.length))
                .setConfiguration(configuration)
                .build();
        StreamGraph graph = (StreamGraph) PackagedProgramUtils.getPipelineFromProgram(program, configuration, 1, true);
        if (arguments[0].equals("check")) {
            return graph.getStreamingPlanAsJSON();
        }
        graph.setJobName(configuration.get(PipelineOptions.NAME));
        return new StreamExecutionEnvironment(configuration, program.getUserCodeClassLoader())
                .executeAsync(graph)
                .getJobID()
                .toString();
    }
}
