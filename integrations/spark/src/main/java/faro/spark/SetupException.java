package faro.spark;

/** Something is set up wrongly, so that trying again cannot help. */
final class SetupException extends IllegalStateException {
  private static final long serialVersionUID = 1;

  SetupException(String message) {
    this(message, null);
  }

  SetupException(String message, Throwable cause) {
    super("faro: " + message, cause);
  }
}
