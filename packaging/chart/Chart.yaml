apiVersion: v2
name: cdi-shim
description: Makes cdi-shim containerd's default handler on each node
type: application
version: 0.1.0
appVersion: 0.1.0
