#!/bin/bash
# Starts the role that Spark's Kubernetes back end asks of an image. The pyspark package, which the
# test image is made from, comes without Spark's own script for that.
set -eo pipefail

case $1 in
driver)
  address=spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS
  command=("$SPARK_HOME/bin/spark-submit" --deploy-mode client --conf "$address" "${@:2}")
  ;;
executor)
  command=("$JAVA_HOME/bin/java" "-Xmx$SPARK_EXECUTOR_MEMORY")
  for ((index = 0; ; index++)); do
    option=SPARK_JAVA_OPT_$index
    [[ -v $option ]] || break
    command+=("${!option}")
  done
  command+=(
    -cp "$SPARK_CONF_DIR:$SPARK_HOME/jars/*"
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend
    --app-id "$SPARK_APPLICATION_ID"
    --cores "$SPARK_EXECUTOR_CORES"
    --driver-url "$SPARK_DRIVER_URL"
    --executor-id "$SPARK_EXECUTOR_ID"
    --hostname "$SPARK_EXECUTOR_POD_IP"
    --podName "$SPARK_EXECUTOR_POD_NAME"
    --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
  )
  ;;
*) command=("$@") ;;
esac
exec tini -s -- "${command[@]}"
