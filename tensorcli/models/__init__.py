"""What is known about models: their folders, configs, quantised weights and adapters. It writes nothing."""
