package faro.spark;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.DAGScheduler;
import org.apache.spark.scheduler.ExecutorDecommissionInfo;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.storage.BlockManagerMaster;
import scala.Option;
import scala.collection.Iterator;
import scala.collection.immutable.Nil$;

/**
 * What an evacuation needs of the driver's scheduler, none of which is public. All of it is looked
 * up at once, so that a Spark that lacks a part stops the application before it has any executor.
 */
final class SchedulerHooks {
  private static final String REASON = "its node is being evacuated";

  private final SparkContext spark;
  private final MapOutputTrackerMaster outputs;
  private final Method kill;

  SchedulerHooks(SparkContext spark) {
    this.spark = spark;
    try {
      outputs = (MapOutputTrackerMaster) spark.env().mapOutputTracker();
      Class<?> backend = CoarseGrainedSchedulerBackend.class;
      backend.getMethod("executorsPendingDecommission");
      backend.getMethod("isExecutorActive", String.class);
      TaskSchedulerImpl.class.getMethod("isExecutorBusy", String.class);
      DAGScheduler.class.getMethod("workerRemoved", String.class, String.class, String.class);
      BlockManagerMaster.class.getMethod("removeShufflePushMergerLocation", String.class);
      ExecutorDecommissionInfo.class.getConstructor(String.class, Option.class);
      // It takes a Seq, which is another class in each release of Scala.
      kill =
          Arrays.stream(backend.getMethods())
              .filter(m -> m.getName().equals("killExecutors") && m.getParameterCount() == 4)
              .findAny()
              .orElseThrow(() -> new NoSuchMethodException("killExecutors"));
      shuffles();
      // Reducers would prefer hosts that do not exist. Spark has read the setting already.
      Field locality = MapOutputTrackerMaster.class.getDeclaredField("shuffleLocalityEnabled");
      locality.setAccessible(true);
      locality.setBoolean(outputs, false);
    } catch (ReflectiveOperationException | LinkageError | ClassCastException e) {
      throw Hooks.unsupported(e);
    }
  }

  private CoarseGrainedSchedulerBackend backend() {
    return (CoarseGrainedSchedulerBackend) spark.schedulerBackend();
  }

  /** The shuffles that a job may still read. */
  List<Integer> shuffles() {
    List<Integer> ids = new ArrayList<>();
    for (Iterator<Object> each = outputs.shuffleStatuses().keysIterator(); each.hasNext(); ) {
      ids.add((Integer) each.next());
    }
    return ids;
  }

  /** Gives the executor no more tasks. Returns false if it was getting none anyway. */
  boolean pause(String executorId) {
    CoarseGrainedSchedulerBackend backend = backend();
    synchronized (backend) {
      boolean isActive = backend.isExecutorActive(executorId);
      if (isActive) {
        ExecutorDecommissionInfo why = new ExecutorDecommissionInfo(REASON, Option.empty());
        backend.executorsPendingDecommission().put(executorId, why);
      }
      return isActive;
    }
  }

  void resume(String executorId) {
    CoarseGrainedSchedulerBackend backend = backend();
    synchronized (backend) {
      backend.executorsPendingDecommission().remove(executorId);
    }
    backend.reviveOffers();
  }

  /** Whether it gets no task and runs none. In the other order, one could start in between. */
  boolean isSettled(String executorId) {
    return !backend().isExecutorActive(executorId)
        && !((TaskSchedulerImpl) spark.taskScheduler()).isExecutorBusy(executorId);
  }

  /** Has the executor replaced, with no failure counted against its tasks. It may block. */
  void replace(String executorId) throws ReflectiveOperationException {
    boolean lowersTarget = false;
    boolean countsFailures = false;
    boolean evenIfBusy = true;
    Object ids = Nil$.MODULE$.$colon$colon(executorId);
    kill.invoke(backend(), ids, lowersTarget, countsFailures, evenIfBusy);
  }

  /** Makes Spark forget the map outputs and merged blocks that it has recorded with this host. */
  void dropOutputsOn(String host) {
    spark.dagScheduler().workerRemoved(host, host, REASON);
  }

  void stopMergingOn(String host) {
    spark.env().blockManager().master().removeShufflePushMergerLocation(host);
    dropOutputsOn(host);
  }
}
