package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.SplittableRandom;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.BiPredicate;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.ExecutorDiskUtils;

/**
 * A shuffle of equal blocks, in which any 8-byte word tells its own block and place. Partition 0
 * is a filler of odd size that is never fetched: as in a real job, blocks do not start on a page.
 */
record Blocks(int maps, int reducers, int bytes) {
  static final int SUB_DIRS = 64;
  private static final long MIX = 0x9E3779B97F4A7C15L;

  /** The inverse of {@link #MIX}, modulo 2 to the 64th. */
  private static final long UNMIX = 0xF1DE83E19937733DL;

  static Blocks from(JsonNode json) {
    return new Blocks(
        json.get("maps").asInt(), json.get("reducers").asInt(), json.get("bytes").asInt());
  }

  void write(String dir) throws IOException {
    SplittableRandom random = new SplittableRandom(0);
    ByteBuffer data = ByteBuffer.allocate(4096 + reducers * bytes);
    for (int map = 0; map < maps; map++) {
      ByteBuffer index = ByteBuffer.allocate(8 * (reducers + 2)).putLong(0);
      data.position(random.nextInt(1, 4096));
      index.putLong(data.position());
      for (int reducer = 1; reducer <= reducers; reducer++) {
        put(map, reducer, data);
        index.putLong(data.position());
      }
      writeFile(dir, "shuffle_0_" + map + "_0.index", index);
      writeFile(dir, "shuffle_0_" + map + "_0.data", data);
    }
  }

  void put(int map, int reducer, ByteBuffer into) {
    for (int offset = 0; offset < bytes; offset += 8) {
      into.putLong(word(map, reducer, offset));
    }
  }

  /** The map that a block of this reducer's claims to be from, by its first word. */
  int mapOf(ByteBuf block, int reducer) {
    return (int) ((block.getLong(block.readerIndex()) * UNMIX / bytes - reducer) / reducers);
  }

  static void check(String id, ManagedBuffer data, BiPredicate<String, ByteBuf> isRight)
      throws IOException {
    ByteBuf block = (ByteBuf) data.convertToNetty();
    boolean right = isRight.test(id, block);
    block.release();
    if (!right) {
      throw new IOException("wrong bytes in " + id);
    }
  }

  /** The id of every block, in an order that the seed fixes. */
  String[] shuffledIds(long seed) {
    SplittableRandom random = new SplittableRandom(seed);
    String[] ids = new String[maps * reducers];
    for (int i = 0; i < ids.length; i++) {
      int place = random.nextInt(i + 1);
      ids[i] = ids[place];
      ids[place] = "shuffle_0_" + i / reducers + "_" + (1 + i % reducers);
    }
    return ids;
  }

  /** Checks the length, both ends and one random word, which leaves the client its CPU. */
  boolean isRight(String id, ByteBuf block) {
    int split = id.lastIndexOf('_');
    int map = Integer.parseInt(id, "shuffle_0_".length(), split, 10);
    int reducer = Integer.parseInt(id, split + 1, id.length(), 10);
    int inside = 8 * ThreadLocalRandom.current().nextInt(bytes / 8);
    int start = block.readerIndex();
    return block.readableBytes() == bytes
        && block.getLong(start) == word(map, reducer, 0)
        && block.getLong(start + inside) == word(map, reducer, inside)
        && block.getLong(start + bytes - 8) == word(map, reducer, bytes - 8);
  }

  private long word(int map, int reducer, int offset) {
    return (((long) map * reducers + reducer) * bytes + offset) * MIX;
  }

  private static void writeFile(String dir, String name, ByteBuffer content) throws IOException {
    Path path = Path.of(ExecutorDiskUtils.getFilePath(new String[] {dir}, SUB_DIRS, name));
    Files.createDirectories(path.getParent());
    try (var file = Files.newOutputStream(path)) {
      file.write(content.array(), 0, content.position());
    }
  }
}
