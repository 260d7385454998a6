package faro.spark;

import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;

/** The plug-in's own settings. */
final class Settings {
  private static final String LEASE = "spark.faro.lease";
  private static final String EVACUATION = "spark.faro.evacuation";
  private static final String REGISTRATION_TIMEOUT = "spark.faro.registrationTimeout";

  private static final long SECONDS_MAX = TimeUnit.DAYS.toSeconds(7);

  private static final int RENEWALS_PER_LEASE = 5;
  private static final long RENEWAL_MILLIS_MAX = TimeUnit.MINUTES.toMillis(2);

  final int leaseSeconds;
  final int registrationSeconds;

  /** Whether the application follows its outputs when their node is evacuated. */
  final boolean followsMoves;

  Settings(SparkConf conf) {
    leaseSeconds = seconds(conf, LEASE, "10min");
    registrationSeconds = seconds(conf, REGISTRATION_TIMEOUT, "2min");
    try {
      followsMoves = conf.getBoolean(EVACUATION, false);
    } catch (IllegalArgumentException e) {
      throw new SetupException(EVACUATION + " must be true or false", e);
    }
  }

  long renewalMillis() {
    long lease = TimeUnit.SECONDS.toMillis(leaseSeconds);
    return Math.min(lease / RENEWALS_PER_LEASE, RENEWAL_MILLIS_MAX);
  }

  private static int seconds(SparkConf conf, String key, String fallback) {
    String rule = key + " must be a time between 1s and " + SECONDS_MAX + "s, such as " + fallback;
    long seconds;
    try {
      seconds = conf.getTimeAsSeconds(key, fallback);
    } catch (IllegalArgumentException e) {
      throw new SetupException(rule, e);
    }
    if (seconds < 1 || seconds > SECONDS_MAX) {
      throw new SetupException(rule);
    }
    return (int) seconds;
  }
}
