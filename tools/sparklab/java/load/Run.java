package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.OneForOneBlockFetcher;

/** One timed run of fetches. Nothing is retried: any failure or wrong byte ends it. */
final class Run {
  private final Session session;
  private final String[] ids;
  private final int blocksPerFetch;
  private final long blocksMax;
  private final long start;
  private final long end;
  private final CompletableFuture<Long> finished = new CompletableFuture<>();
  private final List<Long> latencies = new ArrayList<>();
  private long requested;
  // The thread that starts the first fetches counts as one, until it has started them all.
  private int unfinished = 1;

  Run(Session session, JsonNode arguments) {
    this.session = session;
    ids = session.blocks().shuffledIds(arguments.get("seed").asLong());
    blocksPerFetch = arguments.get("blocks_per_fetch").asInt();
    blocksMax = arguments.get("blocks_max").asLong(Long.MAX_VALUE);
    start = System.nanoTime();
    end = start + (long) (arguments.get("seconds").asDouble() * 1e9);
  }

  /** Keeps {@code streams} fetches going on each connection. */
  Map<String, ?> closedLoop(int streams) throws Exception {
    for (int i = 0; i < streams; i++) {
      session.connections().forEach(this::fetchOnAndOn);
    }
    return result();
  }

  /** Starts fetches on a fixed schedule, and times each from when it was due. */
  Map<String, ?> openLoop(double fetchesPerSecond) throws Exception {
    List<TransportClient> connections = session.connections();
    long due = start;
    for (int i = 0; due < end; due = start + (long) (++i * 1e9 / fetchesPerSecond)) {
      while (System.nanoTime() < due) {
        LockSupport.parkNanos(due - System.nanoTime());
      }
      fetch(connections.get(i % connections.size()), due, () -> {});
    }
    return result();
  }

  private void fetchOnAndOn(TransportClient connection) {
    fetch(connection, System.nanoTime(), () -> fetchOnAndOn(connection));
  }

  private void fetch(TransportClient connection, long due, Runnable next) {
    String[] wanted = new String[blocksPerFetch];
    synchronized (this) {
      if (due >= end || requested >= blocksMax || finished.isDone()) {
        return;
      }
      unfinished++;
      for (int i = 0; i < wanted.length; i++) {
        wanted[i] = ids[(int) (requested++ % ids.length)];
      }
    }
    Fetch listener = new Fetch(due, next);
    new OneForOneBlockFetcher(
            connection, session.app(), session.executor(0), wanted, listener, session.conf())
        .start();
  }

  private synchronized void finishOne() {
    if (--unfinished == 0) {
      finished.complete(System.nanoTime());
    }
  }

  private Map<String, ?> result() throws Exception {
    finishOne();
    double seconds = (finished.get() - start) / 1e9;
    latencies.sort(null);
    return Map.of(
        "blocks", requested,
        "seconds", seconds,
        "p50_ms", percentile(0.5),
        "p99_ms", percentile(0.99));
  }

  private double percentile(double share) {
    return latencies.get((int) Math.ceil(share * latencies.size()) - 1) / 1e6;
  }

  private final class Fetch implements BlockFetchingListener {
    private final long due;
    private final Runnable next;
    private int received;

    Fetch(long due, Runnable next) {
      this.due = due;
      this.next = next;
    }

    @Override
    public void onBlockFetchSuccess(String id, ManagedBuffer data) {
      try {
        Blocks.check(id, data, session.blocks()::isRight);
      } catch (IOException e) {
        onBlockFetchFailure(id, e);
      }
      if (++received == blocksPerFetch) {
        synchronized (Run.this) {
          latencies.add(System.nanoTime() - due);
        }
        next.run();
        finishOne();
      }
    }

    @Override
    public void onBlockFetchFailure(String id, Throwable cause) {
      finished.completeExceptionally(cause);
    }
  }
}
