# Add this to compose.yaml for studies that render. docs/deployment.md says how.
x-with-chromium: &with-chromium
  build:
    args: {RENDER: "1"}

# They share one image, so all must build the same.
services:
  webserver: *with-chromium
  viewer: *with-chromium
  daemon: *with-chromium
  prepare: *with-chromium
  worker:
    <<: *with-chromium
    # Chromium's sandbox makes user namespaces, which Docker's default profile forbids.
    security_opt: ["seccomp=${SECCOMP_PROFILE:-unconfined}"]
