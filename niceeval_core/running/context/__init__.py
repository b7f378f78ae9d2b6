"""What attempts and lifecycles share: the `ctx`, events, retries and clean-up."""
