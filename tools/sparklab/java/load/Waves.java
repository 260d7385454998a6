package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.network.client.TransportClient;

/** A reduce stage as one node sees it: the reducers come in a given order, each to all executors. */
record Waves(Session session, JsonNode order, AtomicLong fetched) {
  /** Runs a stage for each session at once. Says how far each was when the first of them ended. */
  static Map<String, ?> race(List<Session> sessions, JsonNode orders) throws Exception {
    List<Waves> stages = new ArrayList<>();
    for (Session session : sessions) {
      stages.add(new Waves(session, orders.get(stages.size()), new AtomicLong()));
    }
    AtomicReference<List<Long>> atFirstEnd = new AtomicReference<>();
    List<Callable<Object>> runs = new ArrayList<>();
    for (Waves stage : stages) {
      runs.add(
          () -> {
            Object seconds = stage.session.share(stage.order.size(), stage::reduce).get("seconds");
            atFirstEnd.compareAndSet(null, stages.stream().map(s -> s.fetched.get()).toList());
            return seconds;
          });
    }
    ExecutorService threads = Executors.newCachedThreadPool();
    List<Object> seconds = new ArrayList<>();
    try {
      for (Future<Object> run : threads.invokeAll(runs)) {
        seconds.add(run.get());
      }
    } finally {
      threads.shutdown();
    }
    List<Long> blocks = stages.stream().map(stage -> stage.fetched.get()).toList();
    return Map.of("seconds", seconds, "blocks", blocks, "blocks_at_first_end", atFirstEnd.get());
  }

  private void reduce(TransportClient connection, int turn) throws Exception {
    Blocks blocks = session.blocks();
    int reducer = order.get(turn).asInt();
    List<Integer> executors =
        IntStream.range(0, blocks.executors()).boxed().collect(Collectors.toList());
    Collections.shuffle(executors, new Random(reducer * 0x9E3779B9L));
    for (int executor : executors) {
      List<String> ids =
          IntStream.iterate(executor, map -> map < blocks.maps(), map -> map + blocks.executors())
              .mapToObj(map -> Blocks.id(map, reducer))
              .toList();
      session.fetch(connection, executor, ids, blocks::isRightThroughout);
      fetched.addAndGet(ids.size());
    }
  }
}
