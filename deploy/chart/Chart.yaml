apiVersion: v2
name: legate
description: A hub for accountable delegation between A2A agents
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
