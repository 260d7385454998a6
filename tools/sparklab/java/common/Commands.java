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

/** The loop of a helper that Python drives: one JSON object a line, each way. Java 8 source. */
final class Commands {
  interface Handler {
    Map<String, ?> handle(String op, JsonNode arguments) throws Exception;
  }

  private Commands() {}

  /** Answers commands until standard input ends, and then ends the JVM. */
  static void serve(Handler handler) throws IOException {
    PrintStream replies = System.out;
    System.setOut(System.err);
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
    System.exit(0);
  }
}
