package faro.spark;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.spark.network.client.TransportClient;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The driver's conversation with one node that has its outputs.
 *
 * <p>While the node stays, that is one request a minute on an open connection. faro closes the
 * connection when it has news, and the driver then asks again at once.
 */
final class NodeWatch {
  private static final Logger LOG = LoggerFactory.getLogger(NodeWatch.class);

  private static final int WATCH = 104;

  private static final long IDLE_MILLIS_MAX = TimeUnit.MINUTES.toMillis(1);
  private static final long EVACUATING_MILLIS = 250;
  private static final long WOKEN_MILLIS = 20;
  private static final long RETRY_MILLIS = 1000;

  /** After this long without an answer, a node is more likely gone than restarting. */
  private static final long OUTAGE_NANOS = TimeUnit.MINUTES.toNanos(1);

  private static final long SILENCE_NANOS_MAX = TimeUnit.DAYS.toNanos(1);

  private final Whereabouts whereabouts;
  private final SchedulerHooks scheduler;
  private final String appId;
  private final NodeAddress node;

  /** Only the request that was scheduled last is made. */
  private final Object timer = new Object();

  private long ticket;
  private boolean isWoken;
  private volatile boolean isSilent;
  private volatile boolean isSuspected;

  // The rest belongs to the thread that holds this object's lock.
  private TransportClient connection;
  private Notice.Intent intent = Notice.Intent.STAYING;
  private long silentSince;
  private boolean hasDroppedOutputs;
  private boolean isOver;

  /** Executors that get no tasks because of this node, and have not been stopped. */
  private final Set<String> paused = new HashSet<>();

  private final Set<String> stopped = new HashSet<>();

  /** Executors that have left, of which the node has not heard yet. */
  private final List<String> released = new ArrayList<>();

  NodeWatch(Whereabouts whereabouts, String appId, NodeAddress node) {
    this.whereabouts = whereabouts;
    this.scheduler = whereabouts.scheduler;
    this.appId = appId;
    this.node = node;
  }

  void wake() {
    synchronized (timer) {
      isWoken = true;
      askIn(WOKEN_MILLIS);
    }
  }

  /** A fetch from the node has failed. Unless it answers now, all of its outputs are dropped. */
  void suspect() {
    isSuspected = true;
    wake();
  }

  private void askIn(long millis) {
    synchronized (timer) {
      long mine = ++ticket;
      try {
        (isSilent ? whereabouts.silent : whereabouts.answering)
            .schedule(() -> run(mine), isWoken ? WOKEN_MILLIS : millis, TimeUnit.MILLISECONDS);
      } catch (RejectedExecutionException e) {
        LOG.debug("The application has ended, so {} is not asked again", node);
      }
    }
  }

  private void run(long mine) {
    synchronized (timer) {
      if (mine != ticket) {
        return;
      }
      isWoken = false;
    }
    converse();
  }

  private synchronized void converse() {
    if (isOver) {
      return;
    }
    try {
      Notice notice = ask(false);
      released.clear();
      isSuspected = false;
      hasDroppedOutputs = false;
      boolean hasNews = notice.intent != intent || !notice.moves.isEmpty();
      follow(notice);
      if (released.isEmpty() && whereabouts.endWatchIfEmpty(node)) {
        stop();
      } else if (intent == Notice.Intent.STAYING) {
        askIn(idleMillis());
      } else {
        askIn(hasNews ? WOKEN_MILLIS : EVACUATING_MILLIS);
      }
    } catch (IOException | RuntimeException e) {
      handleSilence(e);
    }
  }

  private long idleMillis() {
    return Math.min(whereabouts.settings.renewalMillis(), IDLE_MILLIS_MAX);
  }

  private Notice ask(boolean hasEnded) throws IOException {
    List<String> writing = new ArrayList<>();
    List<String> settled = new ArrayList<>();
    for (String id : whereabouts.executorsOn(node)) {
      (hasEnded ? released : scheduler.isSettled(id) ? settled : writing).add(id);
    }
    Encoder request =
        new Encoder(WATCH).text(appId).number(whereabouts.settings.leaseSeconds).flag(hasEnded);
    request.texts(writing.toArray(new String[0])).texts(settled.toArray(new String[0]));
    request.texts(released.toArray(new String[0]));
    // After the executors, so that it has every shuffle that a settled one has written to.
    boolean namesShuffles = intent != Notice.Intent.STAYING && !hasEnded;
    request.flag(namesShuffles);
    if (namesShuffles) {
      request.numbers(scheduler.shuffles());
    }
    if (connection == null || !connection.isActive()) {
      connection = whereabouts.client.connect(node, appId);
      // A node that only fails is asked again at the pace of a retry.
      connection.getChannel().closeFuture().addListener(closed -> wakeUnlessSilent());
    }
    Notice notice = new Notice(FaroClient.ask(connection, request, FaroClient.TIMEOUT_MILLIS));
    isSilent = false;
    if (!connection.isActive()) {
      wake();
    }
    return notice;
  }

  private void wakeUnlessSilent() {
    if (!isSilent) {
      wake();
    }
  }

  private void follow(Notice notice) {
    List<String> here = whereabouts.executorsOn(node);
    intent = notice.intent;
    if (intent == Notice.Intent.LEAVING || intent == Notice.Intent.HURRYING) {
      here.stream().filter(scheduler::pause).forEach(paused::add);
    } else {
      paused.forEach(scheduler::resume);
      paused.clear();
    }
    notice.moves.keySet().retainAll(here);
    if (!notice.moves.isEmpty()) {
      whereabouts.move(appId, node, notice.moves);
      released.addAll(notice.moves.keySet());
    }
    // An executor that has moved must write no more, since readers would look on the peer.
    notice.moves.keySet().stream().filter(paused::contains).forEach(this::replace);
    // Also those that Spark itself is decommissioning, and that therefore needed no pause.
    if (intent == Notice.Intent.HURRYING) {
      here.stream().filter(id -> !scheduler.isSettled(id)).forEach(this::replace);
    }
  }

  /** It stays without tasks even if it cannot be stopped. */
  private void replace(String executorId) {
    paused.remove(executorId);
    if (!stopped.add(executorId)) {
      return;
    }
    whereabouts.silent.execute(
        () -> {
          try {
            scheduler.replace(executorId);
          } catch (ReflectiveOperationException e) {
            LOG.warn("Cannot stop executor {}, whose node is leaving", executorId, e);
          }
        });
  }

  private void handleSilence(Exception cause) {
    if (!isSilent) {
      silentSince = System.nanoTime();
      LOG.info("faro at {} does not answer for now: {}", node, cause.getMessage());
    }
    isSilent = true;
    disconnect();
    if (isSuspected && !hasDroppedOutputs) {
      hasDroppedOutputs = true;
      whereabouts.dropOutputsOn(node);
    }
    long silence = System.nanoTime() - silentSince;
    if (silence < OUTAGE_NANOS) {
      askIn(RETRY_MILLIS);
      return;
    }
    new ArrayList<>(paused).forEach(this::replace);
    if (silence > SILENCE_NANOS_MAX) {
      whereabouts.forget(node);
      stop();
    } else if (whereabouts.endWatchIfEmpty(node)) {
      stop();
    } else {
      askIn(idleMillis());
    }
  }

  /** A node that is silent is not waited for. */
  void end() {
    if (isSilent) {
      return;
    }
    synchronized (this) {
      try {
        ask(true);
      } catch (IOException | RuntimeException e) {
        LOG.info("faro at {} has not heard that the application ended: {}", node, e.getMessage());
      }
      stop();
    }
  }

  private void stop() {
    isOver = true;
    disconnect();
  }

  private void disconnect() {
    if (connection != null) {
      connection.getChannel().close();
      connection = null;
    }
  }
}
