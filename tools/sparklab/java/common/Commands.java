package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.Callable;

/** The loop of a helper that Python drives: one JSON object a line, each way. Java 8 source. */
final class Commands {
  interface Handler {
    Map<String, ?> handle(String op, JsonNode arguments) throws Exception;
  }

  private Commands() {}

  /** Sets a handler up, answers commands until standard input ends, and then ends the JVM. */
  static void serve(Callable<Handler> setUp) {
    PrintStream replies = System.out;
    // Before any of Spark is loaded, since some releases log to standard output.
    System.setOut(System.err);
    int status = 1;
    try {
      answer(setUp.call(), replies);
      status = 0;
    } catch (Throwable e) {
      e.printStackTrace();
    }
    // Spark's threads would keep the JVM alive.
    System.exit(status);
  }

  private static void answer(Handler handler, PrintStream replies) throws IOException {
    ObjectMapper json = new ObjectMapper();
    BufferedReader lines =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      JsonNode command = json.readTree(line);
      Map<String, ?> reply;
      try {
        reply = handler.handle(command.get("op").asText(), command);
      } catch (Exception e) {
        e.printStackTrace();
        reply = Collections.singletonMap("error", e.toString());
      }
      replies.println(json.writeValueAsString(reply));
      replies.flush();
    }
  }
}
