package fairweave.yarn;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** The native library, which is inside the jar. Its calls take and give JSON. */
final class Native {
  private static boolean loaded;

  private Native() {}

  /** Starts a scheduler under a handle that is not in use. */
  static native byte[] open(long handle, byte[] start);

  /** A handle takes one call at a time. A panic is thrown as a RuntimeException, and closes it. */
  static native byte[] exchange(long handle, byte[] batch);

  static native void close(long handle);

  static synchronized void load() throws IOException {
    if (loaded) {
      return;
    }
    String name = System.getProperty("os.arch") + "/" + System.mapLibraryName("fairweave_yarn");
    try (InputStream library = Native.class.getResourceAsStream(name)) {
      if (library == null) {
        throw new IOException(
            "fairweave's jar has no " + name + "; build it on a machine of this kind");
      }
      // Only this user may write to the folder, so nobody can swap the file before it is loaded.
      Path folder = Files.createTempDirectory("fairweave");
      Path copy = folder.resolve("library");
      try {
        Files.copy(library, copy);
        System.load(copy.toString());
      } catch (UnsatisfiedLinkError e) {
        throw new IOException(
            "fairweave's library does not load; java.io.tmpdir must allow programs to run", e);
      } finally {
        Files.deleteIfExists(copy);
        Files.delete(folder);
      }
    }
    loaded = true;
  }
}
