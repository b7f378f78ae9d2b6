#!/bin/bash
echo x >>count
