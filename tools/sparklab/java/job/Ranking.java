package sparklab;

import java.util.SplittableRandom;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.types.DataTypes;

/** A SQL query that ranks the rows of each key, so that every row is shuffled and sorted. */
record Ranking(int maps, int reducers, int blockBytes) {
  private static final int PAYLOAD_BYTES = 1000;
  private static final String QUERY =
      """
      SELECT CAST(place = id DIV %2$d + 1 AND payload = noise(id) AS BIGINT)
      FROM (
        SELECT id, payload, row_number() OVER (PARTITION BY key ORDER BY id) AS place
        FROM (SELECT id, id %% %2$d AS key, noise(id) AS payload FROM range(0, %1$d, 1, %3$d)))
      """;

  long rows() {
    return (long) maps * reducers * blockBytes / PAYLOAD_BYTES;
  }

  /**
   * Runs the map stage, which adaptive execution does in order to plan the rest. The result holds
   * a 1 for each row that has the right rank and bytes.
   */
  JavaRDD<Long> start(SparkSession sql) {
    sql.conf().set("spark.sql.shuffle.partitions", reducers);
    sql.udf().register("noise", (UDF1<Long, byte[]>) Ranking::noise, DataTypes.BinaryType);
    return sql.sql(QUERY.formatted(rows(), rows() / 4, maps)).as(Encoders.LONG()).javaRDD();
  }

  private static byte[] noise(long id) {
    byte[] bytes = new byte[PAYLOAD_BYTES];
    new SplittableRandom(id).nextBytes(bytes);
    return bytes;
  }
}
