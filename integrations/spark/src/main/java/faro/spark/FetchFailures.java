package faro.spark;

import java.util.function.Consumer;
import org.apache.spark.FetchFailed;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.storage.BlockManagerId;

/**
 * Reports the executors whose outputs a task could not fetch.
 *
 * <p>Spark can be set to drop all outputs of their host then, but no two executors share an {@link
 * ExecutorName}. So the plug-in does that in its place.
 */
final class FetchFailures extends SparkListener {
  static final String DROPS_HOST = "spark.files.fetchFailure.unRegisterOutputOnHost";

  private final Consumer<String> onFailure;

  FetchFailures(Consumer<String> onFailure) {
    this.onFailure = onFailure;
  }

  @Override
  public void onTaskEnd(SparkListenerTaskEnd end) {
    if (end.reason() instanceof FetchFailed) {
      BlockManagerId source = ((FetchFailed) end.reason()).bmAddress();
      // There is none if the driver had already dropped the output.
      if (source != null) {
        onFailure.accept(source.executorId());
      }
    }
  }
}
