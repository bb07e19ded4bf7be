version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore_only:
    # gRPC fixed these names.
    STANDARD:
      - grpc/health
breaking:
  use:
    - FILE
