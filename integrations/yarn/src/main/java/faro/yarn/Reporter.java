package faro.yarn;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The thread that reports to faro: after each change, and every second in case faro restarted. */
final class Reporter {
  private static final Logger LOG = LoggerFactory.getLogger(Reporter.class);

  /** Well below the 5 s after which an executor tries its registration again. */
  private static final long INTERVAL_MILLIS = 1000;

  private final NodeState state;
  private final Relay relay;
  private final Thread thread = new Thread(this::run, "faro-reporter");
  private Answer last;

  Reporter(NodeState state, Relay relay) {
    this.state = state;
    this.relay = relay;
    thread.setDaemon(true);
  }

  /** Sends one report. After {@link #start}, only the reporter's own thread may call this. */
  Answer report() {
    NodeState.Report report = state.report();
    Answer answer = relay.send(report.line);
    if (answer.kind == Answer.Kind.ACCEPTED) {
      state.acknowledge(report);
    }
    if (last == null || last.kind != answer.kind || !last.detail.equals(answer.detail)) {
      log(answer);
    }
    last = answer;
    return answer;
  }

  void start() {
    thread.start();
  }

  void stop() {
    if (thread.isAlive()) {
      thread.interrupt();
    } else {
      relay.close();
    }
  }

  private void run() {
    try {
      while (!Thread.interrupted()) {
        state.awaitChange(INTERVAL_MILLIS);
        report();
      }
    } catch (InterruptedException stopping) {
      LOG.debug("Stopped reporting to faro");
    } finally {
      relay.close();
    }
  }

  private static void log(Answer answer) {
    switch (answer.kind) {
      case ACCEPTED:
        LOG.info("Reporting to faro");
        break;
      case DOWN:
        LOG.warn("faro is down, and will be told what it missed: {}", answer.detail);
        break;
      default:
        LOG.error("Cannot report to faro: {}", answer.detail);
    }
  }
}
