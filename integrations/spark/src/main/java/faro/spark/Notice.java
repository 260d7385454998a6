package faro.spark;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** What a node answers to the driver that watches it. */
final class Notice {
  enum Intent {
    STAYING,
    /** A dry run, which needs the list of shuffles and changes nothing. */
    SURVEYING,
    LEAVING,
    /** The deadline is near, so executors are stopped even if they run tasks. */
    HURRYING
  }

  final Intent intent;

  /** For each executor, the peer that serves it now, or {@link Routes#NOWHERE}. */
  final Map<String, String> moves = new HashMap<>();

  Notice(ByteBuffer reply) {
    intent = Intent.values()[reply.get()];
    for (int left = reply.getInt(); left > 0; left--) {
      moves.put(text(reply), text(reply));
    }
  }

  private static String text(ByteBuffer reply) {
    byte[] bytes = new byte[Math.min(reply.getInt(), reply.remaining())];
    reply.get(bytes);
    return new String(bytes, StandardCharsets.UTF_8);
  }
}
