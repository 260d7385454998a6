package sparklab;

import java.io.IOException;
import java.io.PrintStream;
import java.net.ServerSocket;
import java.net.Socket;

/** {@link Driver} in a pod, which has no standard input: it takes its commands from a port. */
public final class PodDriver {
  private PodDriver() {}

  public static void main(String[] arguments) throws IOException {
    try (ServerSocket port = new ServerSocket(Integer.parseInt(arguments[0]));
        Socket peer = port.accept()) {
      System.setIn(peer.getInputStream());
      System.setOut(new PrintStream(peer.getOutputStream()));
      Driver.main(arguments);
    }
  }
}
