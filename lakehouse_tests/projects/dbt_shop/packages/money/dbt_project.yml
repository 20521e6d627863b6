name: money
version: "1.0.0"
