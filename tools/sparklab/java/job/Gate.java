package sparklab;

import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaPairRDD;

/** Lets a test act while a stage is half done, however fast or slow the machine is. */
final class Gate {
  private Gate() {}

  /** The later half of the tasks wait until the file {@code gate} exists, if one is named. */
  static <K, V> JavaPairRDD<K, V> halfway(JavaPairRDD<K, V> records, String gate) {
    int half = records.getNumPartitions() / 2;
    if (gate.isEmpty()) {
      return records;
    }
    return records.mapPartitionsToPair(
        partition -> {
          while (TaskContext.getPartitionId() >= half && !Files.exists(Path.of(gate))) {
            Thread.sleep(20);
          }
          return partition;
        });
  }
}
