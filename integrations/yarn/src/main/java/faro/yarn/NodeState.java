package faro.yarn;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * All that faro must know about this NodeManager. Every report holds the whole of it, so any one of
 * them makes up for those that faro missed. No method does I/O while it holds the lock.
 */
final class NodeState {
  private static final Logger LOG = LoggerFactory.getLogger(NodeState.class);

  /**
   * Spark sends at most 130 bytes with its default secret. The bound keeps one application from
   * making the report too long for everyone.
   */
  private static final int SERVICE_DATA_BYTES_MAX = 4096;

  /** Past this the oldest are dropped; faro forgets those once their directories are gone. */
  private static final int ENDED_MAX = 10_000;

  /** One line of faro's control protocol, and the endings that it announces. */
  static final class Report {
    final String line;
    private final List<String> ended;

    private Report(String line, List<String> ended) {
      this.line = line;
      this.ended = ended;
    }
  }

  private final List<String> localDirs;
  private final List<String> demands;
  private final Map<String, String> site;

  /** Application id to its service data in base64. Only faro interprets the data. */
  private final Map<String, String> running = new LinkedHashMap<>();

  /**
   * Endings that faro has not acknowledged. Absence from {@link #running} proves nothing: a restarted
   * NodeManager does not announce an application whose executors have all been released.
   */
  private final Set<String> ended = new LinkedHashSet<>();

  private boolean changed;

  NodeState(List<String> localDirs, List<String> demands, Map<String, String> site) {
    this.localDirs = localDirs;
    this.demands = demands;
    this.site = site;
  }

  void start(String appId, ByteBuffer serviceData) {
    if (serviceData.remaining() > SERVICE_DATA_BYTES_MAX) {
      LOG.error("Not announcing {} to faro: its service data is over {} bytes", appId, SERVICE_DATA_BYTES_MAX);
      return;
    }
    byte[] bytes = new byte[serviceData.remaining()];
    serviceData.duplicate().get(bytes);
    String data = Base64.getEncoder().encodeToString(bytes);
    synchronized (this) {
      // An application comes back when a later attempt is placed here.
      ended.remove(appId);
      if (!data.equals(running.put(appId, data))) {
        noteChange();
      }
    }
  }

  synchronized void end(String appId) {
    running.remove(appId);
    ended.add(appId);
    if (ended.size() > ENDED_MAX) {
      ended.remove(ended.iterator().next());
    }
    noteChange();
  }

  /** Waits until there is news since the last report, or the time is up. */
  synchronized void awaitChange(long millis) throws InterruptedException {
    if (!changed) {
      wait(millis);
    }
  }

  synchronized Report report() {
    changed = false;
    String line =
        "{\"op\":\"yarn_report\""
            + (",\"local_dirs\":" + array(localDirs))
            + (",\"demands\":" + array(demands))
            + (",\"site\":" + object(site))
            + (",\"running\":" + object(running))
            + (",\"ended\":" + array(ended))
            + "}";
    return new Report(line, new ArrayList<>(ended));
  }

  synchronized void acknowledge(Report report) {
    report.ended.forEach(ended::remove);
  }

  private void noteChange() {
    changed = true;
    notifyAll();
  }

  private static String array(Collection<String> items) {
    StringJoiner json = new StringJoiner(",", "[", "]");
    items.forEach(item -> json.add(quote(item)));
    return json.toString();
  }

  private static String object(Map<String, String> members) {
    StringJoiner json = new StringJoiner(",", "{", "}");
    members.forEach((name, value) -> json.add(quote(name) + ":" + quote(value)));
    return json.toString();
  }

  /** Hadoop's JSON libraries differ, and are relocated, from one distribution to the next. */
  private static String quote(String text) {
    StringBuilder json = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      if (c < ' ' || c == '"' || c == '\\') {
        json.append(String.format("\\u%04x", (int) c));
      } else {
        json.append(c);
      }
    }
    return json.append('"').toString();
  }
}
