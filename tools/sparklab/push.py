"""The settings that make the services merge, and Spark push."""

MERGING = {
    "spark.shuffle.push.server.mergedShuffleFileManagerImpl": (
        "org.apache.spark.network.shuffle.RemoteBlockPushResolver"
    )
}
"""For faro and for stock."""

CHUNK_SIZE = "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile"

PUSHING = {
    "spark.shuffle.push.enabled": "true",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.shuffle.push.mergersMinStaticThreshold": "1",
    "spark.shuffle.push.minShuffleSizeToWait": "0",
    # The driver finalizes as soon as every map has pushed, so these only allow for a busy host.
    "spark.shuffle.push.finalize.timeout": "120s",
    "spark.shuffle.push.results.timeout": "120s",
}
"""For an application on one host, whose shuffles are small."""

WITHOUT_YARN = {"spark.testing": "true", "spark.plugins": "sparklab.NamedMergers"}
"""The plugin is in the helper "merger"."""
