package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.BiPredicate;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.ExecutorDiskUtils;

/**
 * A shuffle in which any 8-byte word tells its own block and place. Partition 0 is a filler of odd
 * size that is never fetched: as in a real job, blocks do not start on a page. Uneven blocks have
 * from a half to one and a half times {@code bytes}, and an empty filler, because the kernel reads
 * further ahead from a file's first byte. The executors hold the maps in turn.
 */
record Blocks(int maps, int reducers, int bytes, int executors, boolean uneven) {
  static final int SUB_DIRS = 64;
  private static final long MIX = 0x9E3779B97F4A7C15L;

  /** The inverse of {@link #MIX}, modulo 2 to the 64th. */
  private static final long UNMIX = 0xF1DE83E19937733DL;

  static Blocks from(JsonNode json) {
    return new Blocks(
        json.get("maps").asInt(),
        json.get("reducers").asInt(),
        json.get("bytes").asInt(),
        json.get("executors").asInt(),
        json.get("uneven").asBoolean());
  }

  static String id(int map, int reducer) {
    return "shuffle_0_" + map + "_" + reducer;
  }

  /** An executor's directories, given the data set's folder on each disk. */
  static String[] dirs(JsonNode folders, int executor) {
    String[] dirs = new String[folders.size()];
    Arrays.setAll(dirs, disk -> folders.get(disk).asText() + (executor == 0 ? "" : "/e" + executor));
    return dirs;
  }

  void write(JsonNode folders) throws IOException {
    SplittableRandom random = new SplittableRandom(0);
    ByteBuffer data = ByteBuffer.allocate(4096 + reducers * stride());
    for (int map = 0; map < maps; map++) {
      ByteBuffer index = ByteBuffer.allocate(8 * (reducers + 2)).putLong(0);
      data.position(uneven ? 0 : random.nextInt(1, 4096));
      index.putLong(data.position());
      for (int reducer = 1; reducer <= reducers; reducer++) {
        put(map, reducer, data);
        index.putLong(data.position());
      }
      String[] dirs = dirs(folders, map % executors);
      writeFile(dirs, "shuffle_0_" + map + "_0.index", index);
      writeFile(dirs, "shuffle_0_" + map + "_0.data", data);
    }
  }

  void put(int map, int reducer, ByteBuffer into) {
    for (int offset = 0, size = size(map, reducer); offset < size; offset += 8) {
      into.putLong(word(map, reducer, offset));
    }
  }

  /** The map that a block of this reducer's claims to be from, by its first word. */
  int mapOf(ByteBuf block, int reducer) {
    return (int) ((block.getLong(block.readerIndex()) * UNMIX / stride() - reducer) / reducers);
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
      ids[place] = id(i / reducers, 1 + i % reducers);
    }
    return ids;
  }

  /** Checks the length, both ends and one random word, which leaves the client its CPU. */
  boolean isRight(String id, ByteBuf block) {
    int map = mapIn(id);
    int reducer = reducerIn(id);
    int size = size(map, reducer);
    int inside = 8 * ThreadLocalRandom.current().nextInt(size / 8);
    int start = block.readerIndex();
    return block.readableBytes() == size
        && block.getLong(start) == word(map, reducer, 0)
        && block.getLong(start + inside) == word(map, reducer, inside)
        && block.getLong(start + size - 8) == word(map, reducer, size - 8);
  }

  boolean isRightThroughout(String id, ByteBuf block) {
    int map = mapIn(id);
    int reducer = reducerIn(id);
    boolean right = block.readableBytes() == size(map, reducer);
    for (int offset = 0; right && offset < block.readableBytes(); offset += 8) {
      right = block.getLong(block.readerIndex() + offset) == word(map, reducer, offset);
    }
    return right;
  }

  private static int mapIn(String id) {
    return Integer.parseInt(id, "shuffle_0_".length(), id.lastIndexOf('_'), 10);
  }

  private static int reducerIn(String id) {
    return Integer.parseInt(id, id.lastIndexOf('_') + 1, id.length(), 10);
  }

  private int size(int map, int reducer) {
    return uneven
        ? bytes / 2 + 8 * new SplittableRandom((long) map << 32 | reducer).nextInt(bytes / 8 + 1)
        : bytes;
  }

  /** No block is longer. */
  private int stride() {
    return uneven ? bytes / 2 + bytes : bytes;
  }

  private long word(int map, int reducer, int offset) {
    return (((long) map * reducers + reducer) * stride() + offset) * MIX;
  }

  private static void writeFile(String[] dirs, String name, ByteBuffer content) throws IOException {
    Path path = Path.of(ExecutorDiskUtils.getFilePath(dirs, SUB_DIRS, name));
    Files.createDirectories(path.getParent());
    try (var file = Files.newOutputStream(path)) {
      file.write(content.array(), 0, content.position());
    }
  }
}
