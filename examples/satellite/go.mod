module example.com/satellite

go 1.26.8

require github.com/fhsnode/fhsnode v0.0.0

// In a copy: point this at your clone, delete go.work, and run go mod tidy.
replace github.com/fhsnode/fhsnode => ../..
