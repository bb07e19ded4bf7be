apiVersion: v2
name: muster
description: Runs distributed training on mixed hardware, where each job's precision is native
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
