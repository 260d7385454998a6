package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.server.BlockPushNonFatalFailure;
import org.apache.spark.network.shuffle.BlockPushingListener;
import org.apache.spark.network.shuffle.OneForOneBlockPusher;
import org.apache.spark.network.shuffle.protocol.BlockTransferMessage;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.shuffle.protocol.FinalizeShuffleMerge;
import org.apache.spark.network.shuffle.protocol.MergeStatuses;
import org.apache.spark.network.shuffle.protocol.RegisterExecutor;
import org.apache.spark.network.shuffle.protocol.RemoveShuffleMerge;

/** One merge of a session's data set, pushed by Spark's own block pusher. */
record Pushes(Session session, int shuffle) {
  /** Spark's {@code maxBlockBatchSize}. */
  private static final int BATCH_BYTES = 3 << 20;

  private static final int NO_ATTEMPT = -1;
  private static final long TIMEOUT_MS = 120_000;

  /** Each connection pushes one map after another, its batches in a random order as in Spark. */
  Map<String, ?> push(JsonNode arguments) throws Exception {
    register(arguments.get("dir").asText(), arguments.get("merge_dir").asText());
    Blocks blocks = session.blocks();
    int perBatch = Math.max(1, BATCH_BYTES / blocks.bytes());
    return session.share(
        blocks.maps(),
        (connection, map) -> {
          List<Integer> firsts =
              IntStream.iterate(1, first -> first <= blocks.reducers(), first -> first + perBatch)
                  .boxed()
                  .collect(Collectors.toList());
          Collections.shuffle(firsts, new Random(map));
          for (int first : firsts) {
            push(connection, map, first, Math.min(first + perBatch, blocks.reducers() + 1));
          }
        });
  }

  /** Counts the blocks that the driver would be told of. */
  Map<String, ?> finish() {
    ByteBuffer reply = call(new FinalizeShuffleMerge(session.app(), NO_ATTEMPT, shuffle, 0));
    MergeStatuses statuses = (MergeStatuses) BlockTransferMessage.Decoder.fromByteBuffer(reply);
    long merged = Arrays.stream(statuses.bitmaps).mapToLong(maps -> maps.getCardinality()).sum();
    if (Arrays.stream(statuses.sizes).sum() != merged * session.blocks().bytes()) {
      throw new IllegalStateException("the sizes and the bitmaps disagree");
    }
    return Map.of("merged", merged);
  }

  void remove() {
    RemoveShuffleMerge request = new RemoveShuffleMerge(session.app(), NO_ATTEMPT, shuffle, 0);
    session.connections().get(0).send(request.toByteBuffer());
  }

  private void register(String dir, String mergeDir) {
    String manager = Load.SORT_MANAGER + ":{\"mergeDir\":\"" + mergeDir + "\"}";
    ExecutorShuffleInfo info = new ExecutorShuffleInfo(new String[] {dir}, Blocks.SUB_DIRS, manager);
    call(new RegisterExecutor(session.app(), "pusher", info));
  }

  private ByteBuffer call(BlockTransferMessage request) {
    return session.connections().get(0).sendRpcSync(request.toByteBuffer(), TIMEOUT_MS);
  }

  private void push(TransportClient connection, int map, int first, int end) throws Exception {
    String[] ids = new String[end - first];
    Map<String, ManagedBuffer> buffers = new HashMap<>();
    for (int reducer = first; reducer < end; reducer++) {
      ByteBuffer block = ByteBuffer.allocate(session.blocks().bytes());
      session.blocks().put(map, reducer, block);
      ids[reducer - first] = "shufflePush_" + shuffle + "_0_" + map + "_" + reducer;
      buffers.put(ids[reducer - first], new NioManagedBuffer(block.flip()));
    }
    Batch batch = new Batch(new AtomicInteger(ids.length), new CompletableFuture<>());
    new OneForOneBlockPusher(connection, session.app(), NO_ATTEMPT, ids, batch, buffers).start();
    batch.answered().get();
  }

  private record Batch(AtomicInteger unanswered, CompletableFuture<Void> answered)
      implements BlockPushingListener {
    @Override
    public void onBlockPushSuccess(String id, ManagedBuffer data) {
      if (unanswered.decrementAndGet() == 0) {
        answered.complete(null);
      }
    }

    /** A block that is dropped shows in the share that was merged. */
    @Override
    public void onBlockPushFailure(String id, Throwable cause) {
      if (cause instanceof BlockPushNonFatalFailure) {
        onBlockPushSuccess(id, null);
      } else {
        answered.completeExceptionally(new IOException("cannot push " + id, cause));
      }
    }
  }
}
