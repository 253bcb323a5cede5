module zones

go 1.24

require berth.dev/berth v0.0.0

replace berth.dev/berth => ../../sdk/go
