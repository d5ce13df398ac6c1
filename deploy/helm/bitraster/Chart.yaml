apiVersion: v2
name: bitraster
description: A differentiable renderer that gives the same bits on every device
version: 0.1.0
appVersion: 0.1.0
