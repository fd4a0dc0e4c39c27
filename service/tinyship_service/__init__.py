"""The server, by feature: releases, fleet, rollouts, audit, keys, auth and console."""
