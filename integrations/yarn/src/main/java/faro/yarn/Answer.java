package faro.yarn;

/** What became of one report. */
final class Answer {
  enum Kind {
    /** faro has applied it. */
    ACCEPTED,
    /** faro runs, but is not set up for this NodeManager. */
    REFUSED,
    /** faro is not running, or did not answer in time. */
    DOWN,
    /** The faro binary could not be run as a relay. */
    NO_RELAY
  }

  final Kind kind;
  final String detail;

  Answer(Kind kind, String detail) {
    this.kind = kind;
    this.detail = detail;
  }

  /** Reads a line from {@code faro yarn relay}: one word, then the reason if there is one. */
  static Answer parse(String line) {
    String[] parts = line.split(" ", 2);
    String detail = parts.length == 2 ? parts[1] : "";
    switch (parts[0]) {
      case "accepted":
        return new Answer(Kind.ACCEPTED, detail);
      case "refused":
        return new Answer(Kind.REFUSED, detail);
      case "down":
        return new Answer(Kind.DOWN, detail);
      default:
        // Not quoted: a program that echoes its input would put the secrets in the log.
        return new Answer(Kind.NO_RELAY, "the relay's answer is not one of faro's");
    }
  }
}
