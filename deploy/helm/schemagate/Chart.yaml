apiVersion: v2
name: schemagate
description: A Kafka proxy that checks every produced record against its registered schema
version: 0.1.0
appVersion: 0.1.0
# For the sleep action in preStop; the image has no shell.
kubeVersion: ">= 1.30.0-0"
