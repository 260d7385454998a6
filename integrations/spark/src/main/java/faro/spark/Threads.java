package faro.spark;

import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

final class Threads {
  private Threads() {}

  /** At most {@code count} threads, which end when idle and never keep the JVM alive. */
  static ScheduledThreadPoolExecutor pool(String name, int count) {
    ScheduledThreadPoolExecutor pool =
        new ScheduledThreadPoolExecutor(
            count,
            work -> {
              Thread thread = new Thread(work, name);
              thread.setDaemon(true);
              return thread;
            });
    pool.setKeepAliveTime(1, TimeUnit.MINUTES);
    pool.allowCoreThreadTimeOut(true);
    return pool;
  }
}
