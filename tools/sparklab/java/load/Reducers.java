package sparklab;

import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.MergedBlockMetaResponseCallback;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.shuffle.MergedBlockMeta;
import org.roaringbitmap.RoaringBitmap;

/** Reads a whole shuffle as a reduce stage does: merged chunks, then the blocks that they lack. */
record Reducers(Session session, int mergedShuffle) {
  /** As {@code mergedShuffle}: fetch the original blocks alone. */
  static final int UNMERGED = -1;

  /** Each connection is one reducer after another, in a random order. */
  Map<String, ?> read() throws Exception {
    List<Integer> order =
        IntStream.rangeClosed(1, session.blocks().reducers()).boxed().collect(Collectors.toList());
    Collections.shuffle(order, new Random(0));
    return session.share(order.size(), (connection, turn) -> read(connection, order.get(turn)));
  }

  private void read(TransportClient connection, int reducer) throws Exception {
    RoaringBitmap[] chunks =
        mergedShuffle == UNMERGED ? new RoaringBitmap[0] : meta(connection, reducer);
    List<String> chunkIds = new ArrayList<>();
    for (int chunk = 0; chunk < chunks.length; chunk++) {
      chunkIds.add("shuffleChunk_" + mergedShuffle + "_0_" + reducer + "_" + chunk);
    }
    RoaringBitmap merged = RoaringBitmap.or(chunks);
    List<String> blockIds =
        IntStream.range(0, session.blocks().maps())
            .filter(map -> !merged.contains(map))
            .mapToObj(map -> Blocks.id(map, reducer))
            .toList();
    session.fetch(
        connection, 0, chunkIds, (id, bytes) -> holds(bytes, chunks[chunkIds.indexOf(id)], reducer));
    session.fetch(connection, 0, blockIds, session.blocks()::isRight);
  }

  /** Whether a chunk is the blocks of those maps, each once, in any order. */
  private boolean holds(ByteBuf chunk, RoaringBitmap maps, int reducer) {
    Blocks blocks = session.blocks();
    RoaringBitmap missing = maps.clone();
    while (chunk.readableBytes() >= blocks.bytes()) {
      ByteBuf block = chunk.readSlice(blocks.bytes());
      int map = blocks.mapOf(block, reducer);
      if (!missing.checkedRemove(map) || !blocks.isRight(Blocks.id(map, reducer), block)) {
        return false;
      }
    }
    return missing.isEmpty() && !chunk.isReadable();
  }

  private RoaringBitmap[] meta(TransportClient connection, int reducer) throws Exception {
    CompletableFuture<RoaringBitmap[]> reply = new CompletableFuture<>();
    MergedBlockMetaResponseCallback callback =
        new MergedBlockMetaResponseCallback() {
          @Override
          public void onSuccess(int chunks, ManagedBuffer bitmaps) {
            try {
              reply.complete(new MergedBlockMeta(chunks, bitmaps).readChunkBitmaps());
            } catch (IOException e) {
              onFailure(e);
            }
          }

          @Override
          public void onFailure(Throwable cause) {
            reply.completeExceptionally(cause);
          }
        };
    connection.sendMergedBlockMetaReq(session.app(), mergedShuffle, 0, reducer, callback);
    return reply.get();
  }
}
