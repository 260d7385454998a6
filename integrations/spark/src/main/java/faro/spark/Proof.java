package faro.spark;

import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.attribute.PosixFilePermissions;

/**
 * A private file in each of an executor's directories, there for as long as faro needs to read it.
 * It shows whose the directories are, and carries the secret to faro through the disk.
 */
final class Proof implements Closeable {
  private static final String FILE_NAME = "faro-proof";
  private static final int FORMAT = 1;

  private final String[] dirs;

  Proof(String[] dirs) {
    this.dirs = dirs;
  }

  void write(String appId, String secret, int leaseSeconds) throws IOException {
    Encoder content = new Encoder(FORMAT).text(appId).text(secret).number(leaseSeconds).texts(dirs);
    close();
    for (String dir : dirs) {
      Path file =
          Files.createFile(
              Paths.get(dir, FILE_NAME),
              PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rw-------")));
      Files.write(file, content.toBytes());
    }
  }

  @Override
  public void close() throws IOException {
    for (String dir : dirs) {
      Files.deleteIfExists(Paths.get(dir, FILE_NAME));
    }
  }
}
