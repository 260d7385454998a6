package sparklab;

import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiPredicate;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.OneForOneBlockFetcher;
import org.apache.spark.network.util.TransportConf;

/** An application's open connections to a service with which the data set is registered. */
record Session(
    TransportConf conf, List<TransportClient> connections, String app, String name, Blocks blocks) {
  /** One numbered piece of work, done on a connection. */
  interface Task {
    void run(TransportClient connection, int number) throws Exception;
  }

  String executor(int number) {
    return name + "-" + number;
  }

  /** Shares so many tasks among the connections, and times them. */
  Map<String, ?> share(int tasks, Task task) throws Exception {
    AtomicInteger next = new AtomicInteger();
    List<Callable<Void>> workers = new ArrayList<>();
    for (TransportClient connection : connections) {
      workers.add(
          () -> {
            for (int number; (number = next.getAndIncrement()) < tasks; ) {
              task.run(connection, number);
            }
            return null;
          });
    }
    ExecutorService threads = Executors.newCachedThreadPool();
    long start = System.nanoTime();
    try {
      for (Future<Void> worker : threads.invokeAll(workers)) {
        worker.get();
      }
    } finally {
      threads.shutdown();
    }
    return Map.of("seconds", (System.nanoTime() - start) / 1e9);
  }

  /** Fetches from one executor, and waits until every block has come and is right. */
  void fetch(
      TransportClient connection,
      int executor,
      List<String> ids,
      BiPredicate<String, ByteBuf> isRight)
      throws Exception {
    if (ids.isEmpty()) {
      return;
    }
    CompletableFuture<Void> done = new CompletableFuture<>();
    AtomicInteger missing = new AtomicInteger(ids.size());
    BlockFetchingListener listener =
        new BlockFetchingListener() {
          @Override
          public void onBlockFetchSuccess(String id, ManagedBuffer data) {
            try {
              Blocks.check(id, data, isRight);
            } catch (IOException e) {
              onBlockFetchFailure(id, e);
            }
            if (missing.decrementAndGet() == 0) {
              done.complete(null);
            }
          }

          @Override
          public void onBlockFetchFailure(String id, Throwable cause) {
            done.completeExceptionally(cause);
          }
        };
    String[] wanted = ids.toArray(String[]::new);
    new OneForOneBlockFetcher(connection, app, executor(executor), wanted, listener, conf).start();
    done.get();
  }
}
