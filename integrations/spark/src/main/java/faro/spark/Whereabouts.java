package faro.spark;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The driver's record of the node that has each executor's outputs. Nodes propose moves, and only
 * this decides them.
 */
final class Whereabouts {
  private static final Logger LOG = LoggerFactory.getLogger(Whereabouts.class);

  private static final int THREADS_MAX = 32;

  final FaroClient client;
  final Settings settings;
  final SchedulerHooks scheduler;

  // Nodes that are gone cost a timeout each, and must not make the others wait.
  final ScheduledExecutorService answering = Threads.pool("faro-watch", THREADS_MAX);
  final ScheduledExecutorService silent = Threads.pool("faro-watch-retry", THREADS_MAX);

  private final Consumer<NodeAddress> onVacated;
  private final Map<String, ExecutorName> names = new HashMap<>();
  private final Map<NodeAddress, Set<String>> executorsByNode = new HashMap<>();
  private final Map<NodeAddress, NodeWatch> watches = new HashMap<>();
  private final Set<String> vacated = new HashSet<>();
  private volatile Routes routes = Routes.NONE;

  Whereabouts(
      FaroClient client,
      Settings settings,
      SchedulerHooks scheduler,
      Consumer<NodeAddress> onVacated) {
    this.client = client;
    this.settings = settings;
    this.scheduler = scheduler;
    this.onVacated = onVacated;
  }

  Routes routes() {
    return routes;
  }

  /** Call it before the executor takes a task. A repetition changes nothing. */
  synchronized void join(String appId, String executorId, NodeAddress node) {
    if (names.putIfAbsent(executorId, new ExecutorName(executorId, node.host)) == null) {
      // The address may now be another machine's.
      if (vacated.remove(node.toString())) {
        routes = routes.next(new HashMap<>(), vacated);
      }
      place(appId, executorId, node);
    }
  }

  private void place(String appId, String executorId, NodeAddress node) {
    executorsByNode.computeIfAbsent(node, key -> new HashSet<>()).add(executorId);
    watches.computeIfAbsent(node, key -> new NodeWatch(this, appId, node)).wake();
  }

  synchronized List<String> executorsOn(NodeAddress node) {
    return new ArrayList<>(executorsByNode.getOrDefault(node, new HashSet<>()));
  }

  synchronized void suspectNodeOf(String executorId) {
    executorsByNode.forEach(
        (node, executors) -> {
          if (executors.contains(executorId)) {
            watches.get(node).suspect();
          }
        });
  }

  void dropOutputsOn(NodeAddress node) {
    List<ExecutorName> lost = new ArrayList<>();
    synchronized (this) {
      executorsOn(node).forEach(id -> lost.add(names.get(id)));
    }
    LOG.warn("A fetch from {} has failed and it does not answer, so its outputs are lost", node);
    lost.forEach(name -> scheduler.dropOutputsOn(name.toString()));
  }

  /** Takes a node's word for executors that are on it. */
  void move(String appId, NodeAddress from, Map<String, String> moves) {
    Map<String, NodeAddress> peers = new HashMap<>();
    moves.forEach(
        (id, to) -> peers.put(id, Routes.NOWHERE.equals(to) ? null : NodeAddress.parse(to)));
    List<ExecutorName> dropped = new ArrayList<>();
    boolean isVacated;
    synchronized (this) {
      Set<String> here = executorsByNode.get(from);
      peers.forEach(
          (id, peer) -> {
            here.remove(id);
            if (peer == null) {
              dropped.add(names.get(id));
              LOG.info("{} is leaving, and Spark forgets any outputs of executor {}", from, id);
            } else {
              vacated.remove(peer.toString());
              place(appId, id, peer);
              LOG.info("The outputs of executor {} have moved from {} to {}", id, from, peer);
            }
          });
      isVacated = here.isEmpty();
      if (isVacated) {
        vacated.add(from.toString());
      }
      routes = routes.next(moves, vacated);
    }
    dropped.forEach(name -> scheduler.dropOutputsOn(name.toString()));
    if (isVacated) {
      onVacated.accept(from);
      scheduler.stopMergingOn(from.host);
    }
  }

  /** Returns whether the watch is over, which it is only while the node has no executor. */
  synchronized boolean endWatchIfEmpty(NodeAddress node) {
    boolean isEmpty = executorsOn(node).isEmpty();
    if (isEmpty) {
      forget(node);
    }
    return isEmpty;
  }

  synchronized void forget(NodeAddress node) {
    executorsByNode.remove(node);
    watches.remove(node);
  }

  /** Tells the nodes that the application is over. On one that misses it, the lease runs out. */
  void end() throws InterruptedException {
    answering.shutdownNow();
    silent.shutdownNow();
    ExecutorService threads = Threads.pool("faro-watch-end", THREADS_MAX);
    synchronized (this) {
      watches.values().forEach(watch -> threads.execute(watch::end));
    }
    threads.shutdown();
    threads.awaitTermination(FaroClient.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS);
    threads.shutdownNow();
  }
}
