package faro.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;

/**
 * The way to faro's control socket. Java 8 has no Unix sockets, and a loopback port is open to every
 * user, so a child process carries each line across. The child answers every line within seconds,
 * whatever state faro is in, and exits when the NodeManager does.
 */
final class Relay {
  private final ProcessBuilder command;
  private Process child;
  private BufferedReader answers;

  Relay(String binary, String stateDir) {
    command = new ProcessBuilder(binary, "yarn", "relay", "--state-dir", stateDir);
    command.redirectError(ProcessBuilder.Redirect.INHERIT);
  }

  Answer send(String line) {
    Answer answer;
    try {
      answer = Answer.parse(exchange(line));
    } catch (IOException e) {
      String shown = String.join(" ", command.command());
      answer = new Answer(Answer.Kind.NO_RELAY, "cannot run '" + shown + "': " + e.getMessage());
    }
    if (answer.kind == Answer.Kind.NO_RELAY) {
      close();
    }
    return answer;
  }

  /** Ends the child. The next {@link #send} starts another. */
  void close() {
    if (child != null) {
      child.destroyForcibly();
      child = null;
    }
  }

  private String exchange(String line) throws IOException {
    if (child == null) {
      child = command.start();
      answers = new BufferedReader(new InputStreamReader(child.getInputStream(), UTF_8));
    }
    OutputStream reports = child.getOutputStream();
    reports.write((line + "\n").getBytes(UTF_8));
    reports.flush();
    String answer = answers.readLine();
    if (answer == null) {
      throw new EOFException("it exited");
    }
    return answer;
  }
}
