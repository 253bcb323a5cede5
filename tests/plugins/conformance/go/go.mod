module conformance

go 1.24

require berth.dev/berth v0.0.0

replace berth.dev/berth => ../../../../plugins/sdk/go
