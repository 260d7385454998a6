package sparklab;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Iterator;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaPairRDD;
import scala.Tuple2;

/** Lets a test act while a stage is half done, however fast or slow the machine is. */
final class Gate {
  private Gate() {}

  /**
   * The later half of the tasks wait until the file {@code gate} exists, if one is named. They pass
   * on all their records first, so that their temporary files are on the disk meanwhile.
   */
  static <K, V> JavaPairRDD<K, V> halfway(JavaPairRDD<K, V> records, String gate) {
    int half = records.getNumPartitions() / 2;
    if (gate.isEmpty()) {
      return records;
    }
    return records.mapPartitionsToPair(
        partition ->
            new Iterator<Tuple2<K, V>>() {
              @Override
              public boolean hasNext() {
                while (!partition.hasNext()
                    && TaskContext.getPartitionId() >= half
                    && !Files.exists(Path.of(gate))) {
                  pause();
                }
                return partition.hasNext();
              }

              @Override
              public Tuple2<K, V> next() {
                return partition.next();
              }
            });
  }

  private static void pause() {
    try {
      Thread.sleep(20);
    } catch (InterruptedException killed) {
      throw new IllegalStateException("the task was killed", killed);
    }
  }
}
