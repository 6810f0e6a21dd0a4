apiVersion: v2
name: arrayd
description: NumPy over the network
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.23.0-0"
