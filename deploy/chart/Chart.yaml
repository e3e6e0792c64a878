apiVersion: v2
name: tessera
description: An inference server that spreads diffusion models over several GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
