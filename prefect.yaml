# The deployments. `coinclusters serve` runs them itself; for a server and worker of your own,
# see docs/operating.md.
name: coinclusters

# The worker has coinclusters installed, so there is no code to pull.
pull: []

definitions:
  work_pool: &pool
    name: coinclusters
  # A worker that was down starts all its late runs at once. One fetch is enough.
  concurrency_limit: &once
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: daily
    description: Fetch today's coin list from the live API. Needs CRYPTOCOMPARE_API_KEY.
    entrypoint: coinclusters.flows.coins.cluster_coins
    work_pool: *pool
    concurrency_limit: *once
    schedules:
      - cron: "0 6 * * *"
        timezone: UTC

  - name: inbox
    description: Cluster the coin lists and price files in the data directory's inbox.
    entrypoint: coinclusters.flows.coins.empty_inbox
    work_pool: *pool
    schedules:
      - cron: "*/15 * * * *"
        timezone: UTC

  - name: manual
    description: Cluster coin files or directories, with any recipe and options.
    entrypoint: coinclusters.flows.coins.cluster_coins
    work_pool: *pool
    parameters:
      live: false

  - name: segment
    description: Cluster the rows of any table.
    entrypoint: coinclusters.flows.segment.segment_table
    work_pool: *pool

  - name: market
    description: Fetch the missing prices from Binance or CoinPaprika, and cluster the market.
    entrypoint: coinclusters.flows.market.cluster_market
    work_pool: *pool
    concurrency_limit: *once
    schedules:
      # It calls a vendor with no key, so it waits for `serve --market` or its switch in the UI.
      # After the day's first fetch, a scheduled run calls the vendor only while coins wait.
      - cron: "30 * * * *"
        timezone: UTC
        active: false
