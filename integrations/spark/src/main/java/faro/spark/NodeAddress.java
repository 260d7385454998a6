package faro.spark;

/** The shuffle port of one node's faro. */
final class NodeAddress {
  final String host;
  final int port;

  NodeAddress(String host, int port) {
    this.host = host;
    this.port = port;
  }

  static NodeAddress parse(String text) {
    int colon = text.lastIndexOf(':');
    return new NodeAddress(text.substring(0, colon), Integer.parseInt(text.substring(colon + 1)));
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof NodeAddress && toString().equals(other.toString());
  }

  @Override
  public int hashCode() {
    return toString().hashCode();
  }

  @Override
  public String toString() {
    return host + ":" + port;
  }
}
