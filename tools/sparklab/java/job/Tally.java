package sparklab;

import java.util.HashMap;
import java.util.Map;
import org.apache.spark.FetchFailed;
import org.apache.spark.executor.ShuffleReadMetrics;
import org.apache.spark.executor.TaskMetrics;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;

/** Counts what Spark says of its own tasks. */
final class Tally extends SparkListener {
  private final Map<String, Long> counts = new HashMap<>();

  Tally() {
    add(false, false, TaskMetrics.empty());
    add("failed_tasks", 0);
  }

  @Override
  public synchronized void onTaskEnd(SparkListenerTaskEnd end) {
    add(
        end.taskType().equals("ShuffleMapTask"),
        end.reason() instanceof FetchFailed,
        end.taskMetrics() == null ? TaskMetrics.empty() : end.taskMetrics());
    add("failed_tasks", end.taskInfo().successful() ? 0 : 1);
  }

  /** The counts since the last call. */
  synchronized Map<String, Object> take() {
    Map<String, Object> taken = new HashMap<>(counts);
    counts.replaceAll((name, count) -> 0L);
    return taken;
  }

  private void add(boolean isMap, boolean fetchFailed, TaskMetrics metrics) {
    ShuffleReadMetrics read = metrics.shuffleReadMetrics();
    add("map_tasks", isMap ? 1 : 0);
    add("fetch_failures", fetchFailed ? 1 : 0);
    add("shuffle_bytes_written", metrics.shuffleWriteMetrics().bytesWritten());
    add("remote_blocks", read.remoteBlocksFetched());
    add("remote_bytes", read.remoteBytesRead());
    add("remote_bytes_to_disk", read.remoteBytesReadToDisk());
    add("local_bytes", read.localBytesRead());
    add("remote_merged_chunks", read.remoteMergedChunksFetched());
    add("local_merged_chunks", read.localMergedChunksFetched());
    add("merged_fallbacks", read.mergedFetchFallbackCount());
    add("corrupt_merged_chunks", read.corruptMergedBlockChunks());
  }

  private void add(String name, long amount) {
    counts.merge(name, amount, Long::sum);
  }
}
