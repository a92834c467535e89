models:
  - name: stg_items
    description: One row per item and version, with its features. bidder_id and valid_from are null if not loaded.
    data_tests:
      - unique_key: {arguments: {columns: [item_id, valid_from]}}
  - name: stg_candidates
    description: >
      One row per logged candidate of an auction, with an impression_id, a request_id or both. ecvr, ectr, eligible,
      reserve and bidder_id are null if they are not logged. Several files can log the same candidate.
  - name: int_padded_steps
    description: One row per step, in which the optional columns that on-demand models read are null if they are not logged.
    data_tests:
      - unique_key: {arguments: {columns: [impression_id, day]}}
