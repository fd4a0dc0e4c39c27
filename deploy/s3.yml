# Keeps blobs on S3. In .env, set COMPOSE_FILE=docker-compose.yml:deploy/s3.yml and the names below.
x-on-s3: &on-s3
  environment: &bucket
    TINYSHIP_BLOBS: ${TINYSHIP_BLOBS:?set it to s3://bucket/prefix in .env}
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_REGION:
    AWS_ENDPOINT:
  networks: [outside]

services:
  setup: *on-s3
  coordinator: *on-s3
  worker: *on-s3
  api:
    <<: *on-s3
    environment:
      <<: *bucket
      TINYSHIP_SIGNED_DOWNLOADS:
      TINYSHIP_CDN:
