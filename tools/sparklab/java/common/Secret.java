package sparklab;

import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.util.TransportConf;

/** A client's credentials, from Spark's settings. Java 8 source. */
final class Secret implements SecretKeyHolder {
  private final TransportConf conf;

  Secret(TransportConf conf) {
    this.conf = conf;
  }

  boolean isRequired() {
    return Boolean.parseBoolean(conf.get("spark.authenticate", "false"));
  }

  @Override
  public String getSaslUser(String app) {
    return "sparkSaslUser";
  }

  @Override
  public String getSecretKey(String app) {
    return conf.get("spark.authenticate.secret", null);
  }
}
