package faro.spark;

/**
 * The host that an executor gives for its map outputs, such as {@code 7.worker-1.faro.invalid}.
 *
 * <p>Nobody resolves it. Since each executor has its own, each can move by itself, and what Spark
 * does when it loses the real host touches none of its outputs.
 */
final class ExecutorName {
  private static final String SUFFIX = ".faro.invalid";
  private static final String IPV6_SUFFIX = ".ipv6";

  final String executorId;

  /** The host on which it wrote. */
  final String host;

  ExecutorName(String executorId, String host) {
    this.executorId = executorId;
    this.host = host;
  }

  /** Returns null for any other host. */
  static ExecutorName parse(String text) {
    int dot = text.indexOf('.');
    if (!text.endsWith(SUFFIX) || dot >= text.length() - SUFFIX.length()) {
      return null;
    }
    String host = text.substring(dot + 1, text.length() - SUFFIX.length());
    if (host.endsWith(IPV6_SUFFIX)) {
      host = "[" + host.substring(0, host.length() - IPV6_SUFFIX.length()).replace('-', ':') + "]";
    }
    return new ExecutorName(text.substring(0, dot), host);
  }

  @Override
  public String toString() {
    // Spark takes a host with a colon for one that has a port.
    boolean isIpv6 = host.startsWith("[");
    String plain = isIpv6 ? host.substring(1, host.length() - 1).replace(':', '-') : host;
    return executorId + "." + plain + (isIpv6 ? IPV6_SUFFIX : "") + SUFFIX;
  }
}
