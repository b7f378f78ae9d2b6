#!/bin/bash
touch done
sleep 600
